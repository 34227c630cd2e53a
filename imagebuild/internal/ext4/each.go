package ext4

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// regular is a file that a walk has found.
type regular struct {
	path, number string
	mode         fs.FileMode
	size         int64
}

// EachFile hands every regular file that is wanted to visit, under its absolute path.
// It takes a few runs of debugfs in all, where View takes one for each folder and file.
func (f FS) EachFile(
	ctx context.Context, want func(path string, size int64) bool, visit func(path string, mode fs.FileMode, content []byte),
) error {
	files, err := f.regulars(ctx, want)
	if err != nil {
		return fmt.Errorf("listing the files: %w", err)
	}
	var commands strings.Builder
	for _, file := range files {
		commands.WriteString("cat <" + file.number + ">\n")
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cmd := tool.Command(ctx, "debugfs", "-f", "-", fmt.Sprintf("./%s?offset=%d", filepath.Base(f.Disk), f.Offset))
	cmd.Dir, cmd.Stdin = filepath.Dir(f.Disk), strings.NewReader(commands.String())
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("running debugfs: %w", err)
	}
	out := bufio.NewReaderSize(pipe, 1<<20)
	for _, file := range files {
		content, err := next(out, file)
		if err != nil {
			stop()
			_ = cmd.Wait() // it was killed
			return fmt.Errorf("reading %s: %w", file.path, err)
		}
		visit(file.path, file.mode, content)
	}
	return cmd.Wait()
}

// next reads the echo of one command and its answer. After a file that fell short, the echo is not where it should be.
func next(out *bufio.Reader, file regular) ([]byte, error) {
	echo, err := out.ReadString('\n')
	if err != nil {
		return nil, err
	} else if !strings.HasSuffix(echo, " cat <"+file.number+">\n") {
		return nil, io.ErrUnexpectedEOF
	}
	content := make([]byte, file.size)
	_, err = io.ReadFull(out, content)
	return content, err
}

// regulars lists all folders of one depth in one run.
func (f FS) regulars(ctx context.Context, want func(path string, size int64) bool) (files []regular, err error) {
	folders := map[string]string{"2": "/"}
	for commands := []string{"ls -p <2>"}; commands != nil; {
		out, err := f.debugfs(ctx, false, commands...)
		if err != nil {
			return nil, err
		}
		commands = nil
		var dir string
		for _, line := range listLine.FindAllStringSubmatch(out, -1) {
			number, kind, name := line[1], line[2], line[4]
			mode, _ := strconv.ParseUint(line[3], 8, 32) // the pattern has taken only digits
			size, _ := strconv.ParseInt(line[5], 10, 64) // a folder has none
			switch at := path.Join(dir, name); {
			case name == ".":
				dir = folders[number] // each listing starts with it
			case kind == "04" && folders[number] == "":
				folders[number], commands = at, append(commands, "ls -p <"+number+">")
			case kind == "10" && want(at, size):
				files = append(files, regular{at, number, fs.FileMode(mode).Perm(), size})
			}
		}
	}
	return files, nil
}
