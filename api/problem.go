package api

import (
	"fmt"
	"strings"
)

// Problem is one fault in a file that a user wrote.
type Problem struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Field  string `json:"field,omitempty"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

func (p Problem) String() string {
	where := p.File
	if p.Line > 0 {
		where += fmt.Sprint(":", p.Line)
	}
	if p.Field != "" {
		where += ": " + p.Field
	}
	return fmt.Sprintf("%s: %s; %s", where, p.Cause, p.Remedy)
}

// Brief leaves out the file and the line.
func (p Problem) Brief() string { return fmt.Sprintf("%s: %s; %s", p.Field, p.Cause, p.Remedy) }

// Problems is an error that lists every fault found, one on each line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}
