package transport

import (
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-storage/berth/internal/testenv"
)

// The clock is simulated.
func TestAllHandoversOfANodeShareItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rate = 1 << 20
		e, err := NewEndpoint("", rate)
		testenv.Must(t, err)
		start := time.Now()
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				w := &limitedWriter{Writer: io.Discard, wait: limitOf(t.Context(), e.sending)}
				if n, err := w.Write(make([]byte, 5*rate)); n != 5*rate || err != nil {
					t.Errorf("it wrote %d bytes: %v", n, err)
				}
			})
		}
		wg.Wait()
		if took := time.Since(start).Round(time.Second); took != 10*time.Second {
			t.Errorf("10 MiB at 1 MiB a second take %s", took)
		}
	})
}
