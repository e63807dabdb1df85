package volume

import "testing"

func TestDrivesKeepTheirStoredForms(t *testing.T) {
	for _, c := range []struct {
		stored    string
		drive     Drive
		locatable bool
	}{
		{"", Drive{}, false},
		{"serial:A_1@2048", Drive{DeviceDrive, "serial:A_1@2048"}, true},
		{"a drive without an id", Drive{DeviceDrive, ""}, false},
		{"mounted wwid:naa.5", Drive{MountedDrive, "wwid:naa.5"}, false},
		{"mounted a drive without an id", Drive{MountedDrive, ""}, false},
	} {
		if got := ParseDrive(c.stored); got != c.drive || got.Locatable() != c.locatable {
			t.Errorf("%q is read as %+v, locatable: %t", c.stored, got, got.Locatable())
		}
		if got := c.drive.Stored(); got != c.stored {
			t.Errorf("%+v is stored as %q, want %q", c.drive, got, c.stored)
		}
	}
}
