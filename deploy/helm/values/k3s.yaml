# Values for k3s. UNTESTED: they follow its documentation, and have never been run there.
# k3s and RKE2 keep kubelet's usual directories, so these are the chart's defaults.
kubeletDir: /var/lib/kubelet
pluginDir: /usr/libexec/kubernetes/kubelet-plugins/volume/exec
