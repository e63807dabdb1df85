# Values for OpenShift. UNTESTED: they follow its documentation, and have never been run there.
openShift: true
pluginDir: /etc/kubernetes/kubelet-plugins/volume/exec
