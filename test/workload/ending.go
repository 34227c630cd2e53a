package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// count ends after a duration or, if end is none, once there is a file of that name.
func count(ctx context.Context, end string) {
	start := time.Now()
	ended := func() bool {
		if d, err := time.ParseDuration(end); err == nil {
			return time.Since(start) >= d
		}
		_, err := os.Stat(end)
		return err == nil
	}
	for line := 1; ctx.Err() == nil && !ended(); line++ {
		fmt.Println(line)
		time.Sleep(100 * time.Millisecond)
	}
	fmt.Println("end")
}

func linger(ctx context.Context, duration, file, text string) error {
	d, err := time.ParseDuration(duration)
	if err != nil {
		return err
	}
	<-ctx.Done()
	time.Sleep(d)
	return note(file, text)
}

func note(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, text)
	return errors.Join(err, file.Sync(), file.Close())
}
