package nfs

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// This file chooses the NFS version and the transport from the mount options, as mount.nfs would.

// option returns the value of the last mount option of that name.
func (e export) option(name string) string {
	for _, option := range slices.Backward(e.options) {
		if key, value, _ := strings.Cut(option, "="); key == name {
			return value
		}
	}
	return ""
}

// versionPattern matches the spellings of a version, such as vers=3, nfsvers=4.1 and v4.1.
var versionPattern = regexp.MustCompile(`^(?:(?:nfs)?vers=(.*)|v(\d[\d.]*))$`)

// versions lists the NFS versions to try, newest first. If the options name several, the last one counts. The option
// minorversion applies only if that version is a bare 4, or if none is named.
func (e export) versions() []string {
	asked, minor := "", e.option("minorversion")
	for _, option := range e.options {
		if m := versionPattern.FindStringSubmatch(option); m != nil {
			asked = m[1] + m[2]
		}
	}
	switch {
	case asked != "" && asked != "4":
		return []string{asked}
	case minor != "":
		return []string{"4." + minor}
	case asked == "4":
		return []string{"4.2", "4.1", "4.0"}
	}
	return []string{"4.2", "4.1", "4.0", "3"}
}

// transport returns the protocol that was asked for (tcp, udp or rdma) and the address
// family: "4", "6", or "" for either. As in nfs(5), proto=tcp means IPv4, and a bare tcp does not.
func (e export) transport() (protocol, family string) {
	protocol = "tcp"
	for _, option := range e.options {
		if netID, ok := strings.CutPrefix(option, "proto="); ok {
			protocol, family = strings.TrimSuffix(netID, "6"), "4"
			if protocol != netID {
				family = "6"
			}
		} else if option == "tcp" || option == "udp" || option == "rdma" {
			protocol = option
		}
	}
	return protocol, family
}

// kernelOptions returns the options for one mount attempt, in which the version and the transport appear once.
func (e export) kernelOptions(version string, addr netip.Addr) []string {
	netID, _ := e.transport()
	if addr.Is6() {
		netID += "6"
	}
	rest := slices.DeleteFunc(slices.Clone(e.options), func(option string) bool {
		name, _, _ := strings.Cut(option, "=")
		return versionPattern.MatchString(option) ||
			slices.Contains([]string{"minorversion", "proto", "tcp", "udp", "rdma", "addr"}, name)
	})
	return append(rest, "proto="+netID, "vers="+version, "addr="+addr.String())
}
