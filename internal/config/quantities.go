package config

import (
	"encoding"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/volume"
)

// This file has the sizes, shares and lengths of time of the configuration file. People write each as text or as a
// bare number, so each is decoded from either kind of JSON value.

func unmarshalScalar(data []byte, into encoding.TextUnmarshaler) error {
	if string(data) == "null" {
		return nil
	}
	return into.UnmarshalText([]byte(strings.Trim(string(data), `"`)))
}

// Size is a number of bytes, written as a quantity.
type Size int64

// MarshalJSON writes a quantity.
func (s Size) MarshalJSON() ([]byte, error) { return volume.Quantity(int64(s)).MarshalJSON() }

// UnmarshalJSON reads a quantity.
func (s *Size) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, s) }

// UnmarshalText reads a quantity.
func (s *Size) UnmarshalText(text []byte) error {
	q, err := volume.ParseQuantity(string(text))
	*s = Size(q.Value())
	return err
}

// Duration is a length of time, written as a volume's option cleanupDelay is.
type Duration time.Duration

// MarshalJSON writes a duration such as 1h0m0s.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(d).String()) }

// UnmarshalJSON reads a duration, or a number of seconds.
func (d *Duration) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, d) }

// UnmarshalText reads a duration, or a number of seconds.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := volume.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// Headroom is the space that a pool leaves free on its filesystem. At most one of its fields is set.
type Headroom struct {
	Bytes Size
	// Percent is a share of the filesystem's size.
	Percent float64
}

// Of returns the headroom in bytes, on a filesystem of the given size.
func (h Headroom) Of(total int64) int64 { return int64(h.Bytes) + int64(float64(total)*h.Percent/100) }

// MarshalJSON writes a quantity or a percentage.
func (h Headroom) MarshalJSON() ([]byte, error) {
	if h.Percent > 0 {
		return json.Marshal(strconv.FormatFloat(h.Percent, 'f', -1, 64) + "%")
	}
	return h.Bytes.MarshalJSON()
}

// UnmarshalJSON reads a quantity or a percentage.
func (h *Headroom) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, h) }

// UnmarshalText reads a quantity, or a percentage such as 20%.
func (h *Headroom) UnmarshalText(text []byte) error {
	*h = Headroom{}
	number, isShare := strings.CutSuffix(strings.TrimSpace(string(text)), "%")
	if !isShare {
		return h.Bytes.UnmarshalText(text)
	}
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := percent >= 0 && percent <= 100; err != nil || !inRange {
		return volume.Errorf(volume.ErrInvalid, "%q is not a percentage from 0%% to 100%%, such as 20%%", text)
	}
	h.Percent = percent
	return nil
}
