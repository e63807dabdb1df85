# Paths are relative to the directory that dist.sh fills for each architecture.
name: berth
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The Berth project
license: Apache-2.0
description: Volume manager for size-limited disks, local drives, NFS shares and FlexVolume drivers
depends: [e2fsprogs, util-linux]
recommends: [xfsprogs, btrfs-progs, restic]
suggests: [cryptsetup]
contents:
- {src: berth, dst: /usr/bin/berth}
- {src: berth, dst: /usr/bin/kubectl-berth, type: symlink}
- {src: berth.service, dst: /usr/lib/systemd/system/berth.service}
- {src: berth-mounts.service, dst: /usr/lib/systemd/system/berth-mounts.service}
- {src: berth-needs@.service, dst: /usr/lib/systemd/system/berth-needs@.service}
# This unit does nothing until Berth has been used, so it is enabled from the start.
- {src: ../berth-mounts.service, dst: /usr/lib/systemd/system/sysinit.target.wants/berth-mounts.service, type: symlink}
# mount(8) looks for its helpers in /sbin, which is /usr/sbin on the systems that take these packages.
- {src: ../bin/berth, dst: /usr/sbin/mount.berth, type: symlink}
- {src: ../bin/berth, dst: /usr/sbin/umount.berth, type: symlink}
- {src: man/*, dst: /usr/share/man/man8/}
- {src: completions/berth, dst: /usr/share/bash-completion/completions/berth}
- {src: completions/_berth, dst: /usr/share/zsh/vendor-completions/_berth, packager: deb}
- {src: completions/_berth, dst: /usr/share/zsh/site-functions/_berth, packager: rpm}
- {src: completions/berth.fish, dst: /usr/share/fish/vendor_completions.d/berth.fish}
- {src: LICENSE, dst: /usr/share/doc/berth/copyright}
- {src: README.md, dst: /usr/share/doc/berth/README.md}
- {src: docs, dst: /usr/share/doc/berth/docs, type: tree}
- {src: examples, dst: /usr/share/doc/berth/examples, type: tree}
