package service

import (
	"context"
	"fmt"
	"regexp"
	"time"
)

// complaint matches the line in which the kubelet or containerd says why it cannot run.
var complaint = regexp.MustCompile(`(?m)^(panic: |Error: |containerd: |F\d{4} |.*"command failed"|.*level=fatal|` +
	`.*failed to load plugin.*\.cri\b).*$`)

// Complaint returns the first such line of a log, or nothing.
func Complaint(log string) string { return complaint.FindString(log) }

// Explain adds to an error what the service has complained of since a time.
func (s Runner) Explain(ctx context.Context, err error, unit string, since time.Time) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Without a log, the error stands as it is.
	log, _ := s.Machine.Programs.Output(ctx, "journalctl", "--unit", unit, "--boot", "--since", fmt.Sprint("@", since.Unix()),
		"--output", "cat", "--lines", "1000", "--no-pager")
	if said := Complaint(log); said != "" {
		return fmt.Errorf("%w. It said: %.600s", err, said)
	}
	return err
}
