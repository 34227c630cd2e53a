// Nodekiln bakes Kubernetes node images and looks after their pools.
package main

import (
	"os"

	"github.com/nodekiln/nodekiln/cli"
	"github.com/nodekiln/nodekiln/internal/command"
)

func main() { os.Exit(command.Main(cli.Root())) }
