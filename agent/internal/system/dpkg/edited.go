package dpkg

import (
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Edited lists the files of a package that someone has changed, and that its next version would overwrite. dpkg itself keeps
// configuration files. A program or a library that was replaced is an error: to keep it would be to keep what the patch is for.
func (db *Database) Edited(name string) (edited []string, err error) {
	s := db.Native[name]
	sums, errSums := db.lines(infoFile(s, "md5sums"))
	moved, errMoved := db.diverted(name)
	if err := errors.Join(errSums, errMoved); err != nil {
		return nil, err
	}
	config := conffiles(s)
	for _, line := range sums {
		want, file, _ := strings.Cut(line, "  ")
		file = "/" + file
		if _, isConfig := config[file]; isConfig || moved[file] != "" {
			continue
		}
		have, isELF, err := db.sum(file)
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && have == want:
		case err != nil:
			return nil, fmt.Errorf("checking the files of %s: %w", name, err)
		case isELF:
			return nil, exit.Refuse("%s is not the file that %s brought; run `apt-get reinstall %[2]s`, or keep it with `dpkg-divert`",
				file, name)
		default:
			edited = append(edited, file)
		}
	}
	return edited, nil
}

// sum returns a file's MD5, which is what dpkg keeps. What is no plain file has none.
func (db *Database) sum(name string) (sum string, isELF bool, err error) {
	if info, err := os.Lstat(db.machine.Path(name)); err != nil || !info.Mode().IsRegular() {
		return "", false, err
	}
	file, err := os.Open(db.machine.Path(name))
	if err != nil {
		return "", false, err
	}
	defer file.Close()
	hash, magic := md5.New(), make([]byte, 4)
	_, _ = file.ReadAt(magic, 0) // a shorter file is no program
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("%x", hash.Sum(nil)), string(magic) == "\x7fELF", err
}
