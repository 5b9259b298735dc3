"""DNSConfig: a nameserver, and the records that let Pods reach proxies by their tailnet names."""
