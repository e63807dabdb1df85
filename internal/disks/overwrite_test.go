package disks

import (
	"bytes"
	"context"
	"errors"
	"os"
	"testing"

	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestACancelledWipeWritesNothing(t *testing.T) {
	path, data := t.TempDir()+"/image", bytes.Repeat([]byte("precious"), 1<<20)
	testenv.Must(t, os.WriteFile(path, data, 0o600))
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	testenv.Must(t, err)
	defer image.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, method := range []volume.WipeMethod{volume.WipeZero, volume.WipeShred, volume.WipeQuick} {
		err := wipeDevice(ctx, image, method, new(operation.Operation))
		if now, _ := os.ReadFile(path); !errors.Is(err, context.Canceled) || !bytes.Equal(now, data) {
			t.Errorf("%s: the error is %v, and the image is unchanged: %v", method, err, bytes.Equal(now, data))
		}
	}
}
