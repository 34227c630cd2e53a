package lab

import (
	"bytes"
	"regexp"
	"strings"
)

// tutorialStep is a command of the tutorial, and the lines that it is shown to print.
type tutorialStep struct {
	command string
	prints  []string
}

func tutorialSteps(page string) (steps []tutorialStep) {
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)```").FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[1]) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				steps = append(steps, tutorialStep{command: command})
			} else {
				steps[len(steps)-1].prints = append(steps[len(steps)-1].prints, line)
			}
		}
	}
	return steps
}

// shown matches output that has the step's lines in their order. "…" stands for any text.
func (s tutorialStep) shown() *regexp.Regexp {
	pattern := ""
	for _, line := range s.prints {
		words := strings.Fields(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"))
		if len(words) > 0 {
			pattern += `(?s:.*)^ *` + strings.Join(words, " +") + ` *$`
		}
	}
	return regexp.MustCompile("(?m)" + pattern)
}

// FollowTutorial types each command of docs/tutorial.md, and compares what it prints with the page.
func (p *Playground) FollowTutorial(t T) {
	t.Helper()
	steps := tutorialSteps(ReadFile(t, Repository(t, "docs/tutorial.md")))
	if len(steps) == 0 {
		t.Fatalf("the tutorial has no commands")
	}
	for _, step := range steps {
		var output bytes.Buffer
		shell := p.Shell("-e", "-o", "pipefail", "-c", step.command)
		shell.Stdout, shell.Stderr = &output, &output
		err := p.Run(t, shell)
		t.Logf("$ %s%s", step.command, &output)
		Must(t, err)
		if !step.shown().Match(output.Bytes()) {
			t.Fatalf("the tutorial shows:\n%s", strings.Join(step.prints, ""))
		}
	}
}
