package backup

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/store"
)

// backups reads "ID HOST SCHEDULE VOLUME...", where a dash stands for no schedule. A volume pg' is also called pg.
func backups(lines ...string) (all []Backup) {
	for _, line := range lines {
		f := strings.Fields(line)
		b := Backup{fullID: f[0], Host: f[1], Schedule: strings.Trim(f[2], "-"), Namespace: "default", volumeIDs: f[3:]}
		for _, id := range b.volumeIDs {
			b.Volumes = append(b.Volumes, strings.TrimSuffix(id, "'"))
		}
		all = append(all, b)
	}
	return all
}

func TestAScheduleRemovesOnlyWhatNoVolumeOfItsOwnNeeds(t *testing.T) {
	for name, c := range map[string]struct {
		all              []Backup
		justMade, wanted string
	}{
		"the oldest": {backups("a h s pg", "b h s pg", "c h s pg", "d h s pg"), "d", "b a"},
		"not those by hand, nor another schedule's": {
			backups("a h - pg", "b h other pg", "c h s pg", "d h s pg", "e h s pg"), "e", "c",
		},
		"not the last ones of a volume that has gone": {
			backups("a h s pg wal", "b h s pg wal", "c h s pg wal", "d h s pg", "e h s pg", "f h s pg"), "f", "d a",
		},
		"not those of an earlier volume of that name": {
			backups("a h s pg", "b h s pg", "c h s pg'", "d h s pg'", "e h s pg'"), "e", "c",
		},
		"not a copied machine's":                        {backups("a copy s pg", "b h s pg", "c h s pg", "d h s pg"), "d", "b"},
		"not the new one, after the clock was set back": {backups("a h s pg", "b h s pg", "c h s pg"), "a", "b"},
		"none, if the new one is not listed":            {backups("a h s pg", "b h s pg", "c h s pg"), "d", ""},
	} {
		if got := surplus(c.all, &store.Schedule{ID: "s", Keep: 2}, c.justMade); strings.Join(got, " ") != c.wanted {
			t.Errorf("%s: got %q, not %q", name, got, c.wanted)
		}
	}
}

func TestWhichBackupIsRestored(t *testing.T) {
	all := backups("a1 here - pg wal", "a2 here - pg", "b1 there - pg logs", "b2 there - logs")
	for _, c := range []struct{ thisHost, sources, wanted string }{
		{"here", "pg", "a2"},
		{"here", "pg@latest", "a2"},
		{"here", "pg wal", "a1"},
		{"here", "logs", "b2"},
		{"here", "pg@b1 logs", "b1"},
		{"new", "wal", "a1"},
		{"new", "pg", "both here and there have backed up pg"},
		{"here", "pg@a", "several backups start with a"},
		{"here", "wal@a2", "there is no backup a2 of wal"},
		{"here", "wal logs", "there is no backup of wal and logs"},
		{"here", "pg@a1 wal@a2", "come from one backup"},
		{"here", "p*", "is neither VOLUME nor VOLUME@ID"},
	} {
		var found Backup
		names, id, err := ParseSources(strings.Fields(c.sources))
		if err == nil {
			found, err = choose(slices.Clone(all), c.thisHost, "default", names, id)
		}
		if found.fullID != c.wanted && (err == nil || len(c.wanted) < 3 || !strings.Contains(err.Error(), c.wanted)) {
			t.Errorf("%s on %s: got %q, %v; wanted %q", c.sources, c.thisHost, found.fullID, err, c.wanted)
		}
	}
}
