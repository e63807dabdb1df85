# Values for k0s. UNTESTED: they follow its documentation, and have never been run there.
kubeletDir: /var/lib/k0s/kubelet
pluginDir: /usr/libexec/k0s/kubelet-plugins/volume/exec
