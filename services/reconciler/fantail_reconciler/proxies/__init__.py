"""What every kind of proxy is made of: replicas with their keys, a Pod template, a class and metrics."""
