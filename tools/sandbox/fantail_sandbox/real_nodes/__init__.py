"""A cluster whose Nodes run a real kubelet and containerd, without touching the machine."""
