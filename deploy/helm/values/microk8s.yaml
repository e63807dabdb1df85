# Values for MicroK8s. UNTESTED: they follow its documentation, and have never been run there.
# This is the real directory. /var/lib/kubelet is at most a link to it, which the agent's container cannot follow.
kubeletDir: /var/snap/microk8s/common/var/lib/kubelet
