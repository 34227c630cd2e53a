package lab

import (
	"regexp"
	"strings"
	"testing"
)

// Contains checks for each of wants in text.
func Contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

// Refused checks that a command ended with one line of error, after any lines of progress or warning.
func Refused(t *testing.T, r Result, code int, wants ...string) {
	t.Helper()
	message := progressLine.ReplaceAllString(r.Stderr, "")
	if r.Code != code || strings.Count(message, "\n") != 1 {
		t.Errorf("want exit code %d and one line, got %d:\n%s", code, r.Code, r.Stderr)
	}
	Contains(t, message, wants...)
}

var progressLine = regexp.MustCompile(`(?m)^((locking|fetching|writing|verifying|booting|baking|reading|comparing|uploading|` +
	`waiting|registering|copying|making|replicating)\b.*: (done in )?[0-9.m]+s\b|warning: |wrote ).*\n`)
