// A page that Back restores whole would keep the last choice in its dropdown.
addEventListener("pageshow", () => document.querySelector("#home-filter")?.reset());

// Each chart reads out one bar: the nearest to a pointer or a finger, or the one that the arrow keys reach.
for (const chart of document.querySelectorAll(".chart")) {
  const bars = [...chart.querySelectorAll("rect")];
  let chosen = bars.length - 1;

  const choose = (index) => {
    if (!bars[index]) return;
    bars[chosen].classList.remove("chosen");
    chosen = index;
    bars[chosen].classList.add("chosen");
    chart.nextElementSibling.value = bars[chosen].textContent;
  };
  const chooseNearest = ({ clientX }) => {
    const distances = bars.map((bar) => {
      const { left, width } = bar.getBoundingClientRect();
      return Math.abs(left + width / 2 - clientX);
    });
    choose(distances.indexOf(Math.min(...distances)));
  };

  chart.addEventListener("pointerdown", chooseNearest);
  chart.addEventListener("pointermove", chooseNearest);
  chart.addEventListener("focusin", () => choose(chosen));
  chart.addEventListener("keydown", (event) => {
    const index = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: bars.length - 1 }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    choose(index);
  });
}
