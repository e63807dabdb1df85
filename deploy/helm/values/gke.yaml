# Values for GKE. UNTESTED: they follow its documentation, and have never been run there.
pluginDir: /home/kubernetes/flexvolume
