"use strict";

// The document is loaded again with the reader's key, so that its examples name deployments which that key may call.
let key = "";
const reloadWith = (readKey) => (action) => (payload) => {
  key = readKey(payload);
  setTimeout(() => ui.specActions.download());
  return action(payload);
};
const wrapActions = {
  authorize: reloadWith((schemes) => Object.values(schemes)[0].value),
  logout: reloadWith(() => ""),
};

const ui = SwaggerUIBundle({
  url: "{{ schema_url|escapejs }}",
  dom_id: "#swagger-ui",
  deepLinking: true,
  plugins: [() => ({ statePlugins: { auth: { wrapActions } } })],
  requestInterceptor: (request) => {
    if (request.loadSpec && key) request.headers.Authorization = `Bearer ${key}`;
    return request;
  },
});
