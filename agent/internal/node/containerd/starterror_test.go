package containerd

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func TestOnlyAProgramsOwnFaultIsTerminal(t *testing.T) {
	shell, err := os.ReadFile("/bin/sh")
	must(t, err)
	for name, c := range map[string]struct {
		content string
		// inject stands for an error that the kernel gives only under strain.
		inject syscall.Errno
		code   int
		says   string
	}{
		"exits":           {content: "#!/bin/sh\necho no GLIBC_2.99; exit 1", code: exit.BadInput, says: "no GLIBC_2.99"},
		"crashes":         {content: "#!/bin/sh\nkill -ILL $$", code: exit.BadInput, says: "illegal instruction"},
		"no program":      {content: "text", code: exit.BadInput, says: "exec format error; pin"},
		"no shell":        {content: "#! /no/such -e\n", code: exit.BadInput, says: `needs "/no/such"`},
		"saved with CRLF": {content: "#!/bin/sh\r\n", code: exit.BadInput, says: `needs "/bin/sh\r"`},

		"no loader": {
			content: string(bytes.Replace(shell, []byte("/ld-linux"), []byte("/no-linux"), 1)), code: exit.BadInput, says: "/no-linux",
		},

		"killed":            {content: "#!/bin/sh\nkill -KILL $$", code: exit.Failed, says: "killed"},
		"no memory":         {content: "#!/bin/sh\n", inject: syscall.ENOMEM, code: exit.Failed, says: "memory"},
		"busy":              {content: "#!/bin/sh\n", inject: syscall.ETXTBSY, code: exit.Failed, says: "busy"},
		"missed, but there": {content: "#!/bin/sh\n", inject: syscall.ENOENT, code: exit.Failed, says: "no such file"},
	} {
		program := filepath.Join(t.TempDir(), "runc")
		must(t, os.WriteFile(program, []byte(c.content), 0o755))
		_, err := runForVersion(t.Context(), withPrograms(t), program, nil)
		if c.inject != 0 {
			err = &fs.PathError{Op: "fork/exec", Path: program, Err: c.inject}
		}
		if err = explainStartError(program, err); exit.Code(err) != c.code || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: exit code %d: %v", name, exit.Code(err), err)
		}
	}
}
