// Playground opens a shell beside a cluster in the lab, for docs/tutorial.md.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func main() {
	os.Exit(lab.Main(func() int {
		if !lab.Script(play) {
			return 1
		}
		return 0
	}))
}

func play(t lab.T) {
	p := lab.NewPlayground(t)
	fmt.Println("The cluster is up. Follow docs/tutorial.md, and type `exit` to remove it all.")
	shell := p.Shell("-i")
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	// The shell's exit code is that of the user's last command.
	if err := p.Run(t, shell); !errors.As(err, new(*exec.ExitError)) {
		lab.Must(t, err)
	}
}
