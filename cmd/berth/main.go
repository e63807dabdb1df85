// Berth is a volume manager.
package main

import (
	"os"

	"github.com/berth-storage/berth/internal/cli"
)

func main() { os.Exit(cli.Main()) }
