"""The OpenAPI document and its Swagger page. Paths come from the routes, and the proxy's words from proxy.yaml."""
