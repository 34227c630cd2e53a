package lab

import (
	"fmt"
	"os"
	"sync"
)

// summary holds what explains a failure. It is printed last, since the logs of many programs follow the failure itself.
var summary struct {
	sync.Mutex
	lines []string
}

func noteForSummary(line string) {
	summary.Lock()
	defer summary.Unlock()
	summary.lines = append(summary.lines, line)
}

func printSummary() {
	summary.Lock()
	defer summary.Unlock()
	for _, line := range summary.lines {
		fmt.Fprintf(os.Stderr, "lab: %.600s\n", line)
	}
}
