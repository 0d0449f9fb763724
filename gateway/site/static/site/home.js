document.querySelector("#home-filter select")?.addEventListener("change", (event) => event.target.form.submit());
