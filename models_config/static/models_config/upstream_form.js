// Shows each upstream only the fields that its provider needs. A field with a value or an error is never hidden.
const { presets, typeOfField, keyLabels } = JSON.parse(document.getElementById("provider-presets").textContent);
const PLAIN_DEFAULTS = { format: "standard", auth_type: "key" };
const UNDECIDED = { url: "", fields: [], formats: ["standard"], auth_types: ["key"], interfaces: [] };

const field = (upstream, name) => upstream.querySelector(`[name$="-${name}"]`);
const presetOf = (upstream) => presets[field(upstream, "provider").value] ?? UNDECIDED;
const upstreams = () => [...document.querySelectorAll("#upstreams-group .inline-related:not(.empty-form)")];

function showFields(upstream) {
  const preset = presetOf(upstream);
  const authType = field(upstream, "auth_type").value;
  const showsAll = upstream.classList.contains("shows-all");
  const needed = ["provider", "name", "base_url", ...preset.fields, ...(authType === "file" ? [] : ["key"])];
  for (const row of upstream.querySelectorAll(".config-by-provider .form-row")) {
    const name = row.className.match(/field-(\w+)/)[1];
    const value = field(upstream, name).value.trim();
    const isUsual = !value || value === PLAIN_DEFAULTS[name] || (name === "format" && value === preset.formats[0]);
    const isSet = !isUsual || row.querySelector(".errorlist, .config-clear");
    const isShown = name in typeOfField ? typeOfField[name] === authType : showsAll || isSet || needed.includes(name);
    row.classList.toggle("config-unneeded", !isShown);
  }
  for (const [name, offered] of Object.entries({ format: preset.formats, auth_type: preset.auth_types })) {
    for (const option of field(upstream, name).options) {
      option.hidden = !(showsAll || option.selected || offered.includes(option.value));
    }
  }
  upstream.querySelector(".field-key label").textContent = `${keyLabels[authType] ?? "API key"}:`;
  explain(upstream, "base_url", preset.url_help);
  const ownIdentity = "Stored encrypted and never shown again. Without it, this machine's own identity is used.";
  explain(upstream, "key", authType in keyLabels && ownIdentity);
}

function explain(upstream, name, text) {
  const help = upstream.querySelector(`.field-${name} .help > div`);
  help.dataset.usual ??= help.textContent;
  help.textContent = text || help.dataset.usual;
}

function applyPreset(upstream) {
  const preset = presetOf(upstream);
  const url = field(upstream, "base_url");
  const isUntouched = Object.values(presets).some((each) => each.url === url.value || each.url === `${url.value}/anthropic`);
  if (isUntouched) url.value = preset.url;
  field(upstream, "format").value = preset.formats[0];
  field(upstream, "auth_type").value = preset.auth_types[0];
  tickInterfaces();
}

// On a new deployment, the interfaces follow the providers until the operator ticks them by hand.
let interfacesFollow = /\/add\/$/.test(location.pathname) && !document.querySelector("#unsaved-edits");

function tickInterfaces() {
  const spoken = upstreams().flatMap((upstream) => presetOf(upstream).interfaces);
  if (interfacesFollow && spoken.length) {
    for (const box of document.querySelectorAll("[name=serves]")) box.checked = spoken.includes(box.value);
  }
}

function followBedrockFormat(upstream) {
  const url = field(upstream, "base_url");
  const host = url.value.match(/^(https:\/\/bedrock-runtime\.[^/]+)(\/anthropic)?\/?$/)?.[1];
  if (host) url.value = field(upstream, "format").value === "standard" ? `${host}/anthropic` : host;
}

function setUp(upstream) {
  const button = (text) => Object.assign(document.createElement("button"), { className: "config-button", textContent: text });
  const test = Object.assign(button("Test this upstream"), { name: "_test" });
  test.addEventListener("click", () => (test.value = upstream.id)); // Ids change when a row above is removed.
  const more = Object.assign(button("Show all fields"), { type: "button" });
  more.addEventListener("click", () => {
    more.textContent = upstream.classList.toggle("shows-all") ? "Show fewer fields" : "Show all fields";
    showFields(upstream);
  });
  const buttons = Object.assign(document.createElement("p"), { className: "config-buttons" });
  buttons.append(test, more);
  upstream.querySelector(".config-by-provider").after(buttons);
  upstream.addEventListener("change", ({ target }) => {
    if (target === field(upstream, "provider")) applyPreset(upstream);
    if (target === field(upstream, "format")) followBedrockFormat(upstream);
    if (target.matches("select")) showFields(upstream);
    if (target.value === "adapter") document.getElementById("id_base_url").closest("details").open = true;
  });
  showFields(upstream);
}

upstreams().forEach(setUp);
document.addEventListener("formset:added", ({ target }) => setUp(target));
document.addEventListener("change", ({ target }) => (interfacesFollow &&= target.name !== "serves"));
