package progress

import (
	"strings"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Transcript keeps a script's output, and shows its latest line.
type Transcript struct {
	Step *Step

	text strings.Builder
}

func (t *Transcript) Write(p []byte) (int, error) {
	if line := strings.TrimSpace(tool.Tail(strings.ReplaceAll(string(p), "\r", "\n"), 1)); line != "" {
		t.Step.Note(line)
	}
	return t.text.Write(p)
}

func (t *Transcript) String() string { return t.text.String() }
