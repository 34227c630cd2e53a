package userdata

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
)

const maxInput = 1 << 20

var errTooLong = errors.New(
	"holds over 1 MiB, which is more than any cloud takes; check the path, or host the content and fetch it at boot")

// input is a file of the user's, as text with LF line ends.
type input struct {
	path string
	text string
}

func (in input) refuse(cause error) error { return exit.Refuse("%s: %w", in.path, cause) }

func readInput(path string) (input, error) {
	in := input{path: path}
	data, err := readFile(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%w; name a file that you can read", failed.Err)
	}
	if err == nil && bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		data, err = gunzip(data)
	}
	if err == nil {
		in.text, err = asText(data)
	}
	if err == nil && strings.TrimSpace(in.text) == "" {
		err = errors.New("is empty; fill it, or drop its flag")
	}
	if err != nil {
		return in, in.refuse(err)
	}
	return in, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readCapped(file)
}

func readCapped(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxInput+1))
	if len(data) > maxInput {
		return nil, errTooLong
	}
	return data, err
}

func gunzip(data []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = readCapped(r)
	}
	if err != nil && !errors.Is(err, errTooLong) {
		return nil, fmt.Errorf("is damaged gzip (%w); compress it again", err)
	}
	return data, err
}

// asText undoes what editors add: a byte order mark, or CRLF, hides a file's first line from cloud-init and the kernel.
func asText(data []byte) (string, error) {
	text, err := spec.Text(data)
	if err != nil || !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return "", errors.New("is not UTF-8 text; save it as UTF-8")
	}
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	return text, nil
}
