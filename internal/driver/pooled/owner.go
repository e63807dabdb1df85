package pooled

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/account"
	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/volume"
)

// Ownership says whose a new volume's top directory is. It is applied once, when the volume is made, so what its
// users change afterwards stays.
type Ownership struct{ UID, GID, Mode uint32 }

// Everybody is the ownership of a volume that asks for none.
var Everybody = Ownership{Mode: 0o777}

// parseOwnership reads the options uid, gid and mode. Without a mode, only those who are named may write.
func parseOwnership(options map[string]string) (o Ownership, err error) {
	o = Everybody
	if text, ok := options[volume.OptionGID]; ok {
		if o.GID, err = account.ParseID(text); err != nil {
			return o, volume.BadOption(volume.OptionGID, "%w; `getent group NAME` shows a group's number", err)
		}
		o.Mode = 0o775
	}
	if text, ok := options[volume.OptionUID]; ok {
		if o.UID, err = account.ParseID(text); err != nil {
			return o, volume.BadOption(volume.OptionUID, "%w; `id -u NAME` shows a user's number", err)
		}
		o.Mode = 0o755
	}
	if text, ok := options[volume.OptionMode]; ok {
		o.Mode, err = parseMode(text)
	}
	return o, err
}

// parseMode reads an octal mode. Programs that read YAML turn an unquoted 0770 into the decimal 504, which looks like
// another mode. So a mode that would lock its own owner out needs its leading zero.
func parseMode(text string) (uint32, error) {
	digits := strings.TrimPrefix(strings.TrimSpace(text), "0o")
	mode, err := strconv.ParseUint(digits, 8, 12)
	mayBeDecimal := mode&0o700 != 0o700 && !strings.HasPrefix(strings.TrimSpace(text), "0")
	if err != nil || mayBeDecimal {
		return 0, volume.BadOption(volume.OptionMode,
			`%q is not a mode; write one in octal, such as 0700, and in YAML put it in quotes`, text)
	}
	return uint32(mode), nil
}

// Apply gives a directory this ownership, durably.
func (o Ownership) Apply(path string) error {
	defer failpoint.Around()()
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Chown(int(o.UID), int(o.GID)); err != nil {
		return err
	}
	if err := unix.Fchmod(int(dir.Fd()), o.Mode); err != nil {
		return os.NewSyscallError("fchmod", err)
	}
	return dir.Sync()
}
