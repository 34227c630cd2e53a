// Pack makes the controller's image from its static program, with no daemon.
package main

import (
	"fmt"
	"os"

	"github.com/nodekiln/nodekiln/internal/exit"
	"github.com/nodekiln/nodekiln/internal/oci"
	"github.com/nodekiln/nodekiln/internal/version"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: pack PROGRAM ARCH ARCHIVE")
		os.Exit(exit.BadInput)
	}
	if err := oci.Pack(os.Args[3], version.ControllerImage, os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(exit.Failed)
	}
}
