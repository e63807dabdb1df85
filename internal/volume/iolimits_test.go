package volume

import (
	"errors"
	"strings"
	"testing"
)

func TestIOLimitsAsPeopleWriteThem(t *testing.T) {
	before := IOLimits{ReadIOPS: 7, WriteBPS: MiB}
	for option, want := range map[string]string{
		"maxWriteIops= 500 ":   "maxReadIops=7 maxWriteIops=500 maxWriteBps=1Mi",
		"maxReadBps=1048576":   "maxReadIops=7 maxReadBps=1Mi maxWriteBps=1Mi",
		"maxWriteBps=50 MiB/s": "maxReadIops=7 maxWriteBps=50Mi",
		"maxWriteBps=50MB":     "maxReadIops=7 maxWriteBps=50M",
		"maxReadIops=Off":      "maxWriteBps=1Mi",
		"maxReadIops=max":      "maxWriteBps=1Mi",
		"maxWriteBps=0":        "maxReadIops=7",
	} {
		key, value, _ := strings.Cut(option, "=")
		if got, err := before.WithOnly(map[string]string{key: value}); err != nil || got.String() != want {
			t.Errorf("%s gives %v (%v), want %s", option, got, err, want)
		}
	}
}

func TestBadIOLimitsAreRefused(t *testing.T) {
	for option, want := range map[string]string{
		"maxWriteIops=1":          "from 2 to",
		"maxWriteIops=-5":         "from 2 to",
		"maxWriteIops=4294967295": "from 2 to",
		"maxWriteIops=1.5":        "such as 500",
		"maxWriteIops=":           "such as 500",
		"maxWriteBps=50":          "write a unit",
		"maxWriteBps=50m":         "thousandths",
		"maxWriteBps=fast":        "not a size",
		"maxWriteIOPS=5":          `did you mean "maxWriteIops"`,
	} {
		key, value, _ := strings.Cut(option, "=")
		_, err := IOLimits{}.WithOnly(map[string]string{key: value})
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", option, err, want)
		}
	}
}
