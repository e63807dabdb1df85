// Package bench_test measures each of Berth's speed targets beside its baseline, in one run. Run it with
// `make bench`.
package bench_test

import (
	"log"
	"os"
	"slices"
	"testing"

	"github.com/berth-storage/berth/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	if m.Run() != 0 || len(rows) == 0 {
		return
	}
	printTable(rows)
	if path := os.Getenv("CHART"); path != "" {
		rows = slices.DeleteFunc(rows, func(r row) bool { return r.target == target{} })
		if err := os.WriteFile(path, drawChart(rows), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
