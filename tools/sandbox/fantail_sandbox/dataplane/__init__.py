"""The official proxies, run as Pods in network namespaces, with a tailnet that carries real packets."""
