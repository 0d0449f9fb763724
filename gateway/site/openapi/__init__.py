"""The OpenAPI document and its Swagger page. Paths come from the proxy's routes; the words are all here."""
