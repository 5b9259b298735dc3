"""A distributed work queue on JetStream. `docs/architecture.md` has the protocol."""
