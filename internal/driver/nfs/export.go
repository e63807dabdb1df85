package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// dialTimeout is how long a server may take to accept a connection. The kernel
// would try for minutes, and could not be stopped.
const dialTimeout = 10 * time.Second

type export struct {
	server, share string
	options       []string
}

var hostPattern = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_.-]*$`)

func parse(spec volume.Spec) (export, error) {
	e := export{
		server:  strings.TrimSuffix(strings.TrimPrefix(spec.Options["server"], "["), "]"),
		share:   spec.Options["share"],
		options: slices.Concat(volume.SplitMountOptions(spec.Options["mountOptions"]), spec.MountOptions),
	}
	if err := volume.CheckOptions(spec.Options, "server", "share", "mountOptions"); err != nil {
		return e, err
	}
	if e.share != "" && !strings.HasPrefix(e.share, "/") {
		e.share = "/" + e.share
	}
	_, errAddr := netip.ParseAddr(e.server)
	switch {
	case errAddr != nil && !hostPattern.MatchString(e.server):
		return e, volume.BadOption("server", "%q is neither a host name nor an address", e.server)
	case e.share == "" || strings.ContainsRune(e.share, 0):
		return e, volume.BadOption("share", "must be the export's path, such as /srv/data")
	case spec.Block:
		return e, volume.Errorf(volume.ErrInvalid, "an NFS share cannot have volumeMode Block")
	case !slices.Contains([]string{"", "nfs", "nfs4"}, spec.FSType):
		return e, volume.Errorf(volume.ErrInvalid, "fsType %q is not NFS", spec.FSType)
	}
	return e, nil
}

// Available reports why this kernel cannot mount NFS, if it cannot.
func Available() error {
	fd, err := unix.Fsopen("nfs", unix.FSOPEN_CLOEXEC)
	if errors.Is(err, unix.ENODEV) {
		return errors.New("this kernel has no NFS client; install its nfs module and run `modprobe nfs`")
	} else if err != nil {
		return fmt.Errorf("NFS client: %w", err)
	}
	return unix.Close(fd)
}

// open mounts the export with the newest version that the server has for it.
func (e export) open(ctx context.Context) (*mount.Tree, error) {
	if err := Available(); err != nil {
		return nil, err
	}
	addr, err := e.reach(ctx)
	if err != nil {
		return nil, err
	}
	source := e.server + ":" + e.share
	if strings.Contains(e.server, ":") {
		source = "[" + e.server + "]:" + e.share
	}
	var failure error
	for _, version := range e.versions() {
		share, err := mount.New("nfs", source, e.kernelOptions(version, addr))
		if err == nil {
			return share, nil
		}
		// Report the error from the newest version that the server supports, since it is the most informative.
		if failure == nil || errors.Is(failure, unix.EPROTONOSUPPORT) {
			failure = err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil, fmt.Errorf("%w; check that the server exports %s to this machine "+
		"(version 3 also needs rpcbind and rpc.statd here, or the mount option nolock)", failure, e.share)
}

// reach finds an address at which the server listens, in the family that the options ask for.
func (e export) reach(ctx context.Context) (netip.Addr, error) {
	protocol, family := e.transport()
	if given, err := netip.ParseAddr(e.server); err == nil && family != "" && given.Unmap().Is6() != (family == "6") {
		return netip.Addr{}, fmt.Errorf("the mount option proto=%s needs an IPv%s address, which %s is not; "+
			"write proto=%s for IPv4 and proto=%[4]s6 for IPv6", e.option("proto"), family, e.server, protocol)
	}
	addr, err := e.dial(ctx, protocol, family)
	if err != nil {
		return addr, fmt.Errorf("the NFS server %s does not answer: %w", e.server, err)
	}
	return addr, nil
}

// dial connects to the server. For a protocol other than TCP it only looks the address up.
func (e export) dial(ctx context.Context, protocol, family string) (netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if protocol != "tcp" {
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip"+family, e.server)
		if err != nil {
			return netip.Addr{}, err
		}
		return addrs[0].Unmap(), nil
	}
	port := cmp.Or(strings.TrimLeft(e.option("port"), "0"), "2049")
	conn, err := new(net.Dialer).DialContext(ctx, "tcp"+family, net.JoinHostPort(e.server, port))
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	peer, err := netip.ParseAddrPort(conn.RemoteAddr().String())
	return peer.Addr().Unmap(), err
}
