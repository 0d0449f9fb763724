// A double click must send a form once. After this pause it can be sent again, in case the answer never came.
{
  const PAUSE_MS = 2000;
  const sentAt = new WeakMap();
  addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method === "post" && Date.now() - sentAt.get(form) < PAUSE_MS) event.preventDefault();
    else sentAt.set(form, Date.now());
  });
}
