package fetch

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// drip is a server that sends so many bytes a second.
type drip struct {
	rate   int
	length int64
	asked  int
}

func (d *drip) RoundTrip(request *http.Request) (*http.Response, error) {
	d.asked++
	body, sender := io.Pipe()
	go func() {
		for range 200 {
			time.Sleep(time.Second)
			if _, err := sender.Write(make([]byte, d.rate)); err != nil || request.Context().Err() != nil {
				break
			}
		}
		sender.CloseWithError(request.Context().Err())
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body, ContentLength: d.length}, nil
}

func TestADripAndAHugeFileAreRefusedAndASlowServerIsNot(t *testing.T) {
	for want, c := range map[string]struct {
		server drip
		tries  int
	}{
		"<nil>":                        {drip{rate: 1000}, 1},
		"less than 16 KiB in a minute": {drip{rate: 10}, 3},
		"over 8 GiB":                   {drip{rate: 1000, length: 9 << 30}, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			err := Download(t.Context(), &http.Client{Transport: &c.server}, "http://files.example", func(body io.Reader) error {
				_, err := io.Copy(io.Discard, body)
				return err
			})
			time.Sleep(2 * time.Second)
			if !strings.Contains(fmt.Sprint(err), want) || c.server.asked != c.tries {
				t.Errorf("got %v after %d tries, want %s", err, c.server.asked, want)
			}
		})
	}
}
