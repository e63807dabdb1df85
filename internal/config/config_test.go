package config

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

func TestMistakesInTheFileAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"# pools\npool: []":                          `line 2: unknown field "pool"; did you mean "pools"?`,
		"pools: {fast: /mnt}":                        "line 1: pools must be a list",
		"pools: [fast]":                              `each item of pools must be "key: value" lines`,
		"pools:\n- name: a\n  keepfre: 1Gi":          `line 3: unknown field "keepfre"; did you mean "keepFree"?`,
		"pools:\n- name: a\n  keepFree: 500m":        `line 3: keepFree: "500m" means thousandths`,
		"pools:\n- name: a\n  keepFree: 120%":        `line 3: keepFree: "120%" is not a percentage`,
		"inline:\n  maxCleanupDelay: soon":           "line 2: maxCleanupDelay:",
		"inline: {maxTotal: [1Gi]}":                  "maxTotal must be a single value",
		"inline: {pools: [defualt]}":                 `no pool "defualt"; did you mean "default"?`,
		"wipeCommands: {mine: erase --all}":          "mine must be a list",
		"pools:\n\t- name: a":                        "line 2: found character",
		"pools: [{name: a, path: relative}]":         "pools[0].path: must be an absolute path",
		"discovery: [{path: /a, class: [one, two]}]": "class must be a single value",
	} {
		c := Config{Root: t.TempDir(), PluginDir: "/p", CollectDir: "/c", DriverTimeout: time.Second}
		if err := os.WriteFile(c.FilePath(), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := c.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestKeepFreeIsASizeOrAPercentage(t *testing.T) {
	for text, want := range map[string]int64{
		`0`: 0, `"0%"`: 0, `2048`: 2048, `"1Ki"`: 1024, `"20%"`: 2000, `"12.5 %"`: 1250, `"100%"`: 10000,
	} {
		var read, readAgain Headroom
		err := json.Unmarshal([]byte(text), &read)
		written, _ := json.Marshal(read)
		err = errors.Join(err, json.Unmarshal(written, &readAgain))
		if err != nil || read.Of(10000) != want || readAgain != read {
			t.Errorf("%s: got %+v, then %+v, and %v; want %d of 10000", text, read, readAgain, err, want)
		}
	}
}
