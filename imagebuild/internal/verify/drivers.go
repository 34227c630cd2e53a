package verify

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/cavaliergopher/cpio"
)

var (
	kernelLine = regexp.MustCompile(`(?m)^\s*linux\s+/boot/vmlinuz-(\S+)`)
	moduleFile = regexp.MustCompile(`([\w-]+)\.ko\b`)
)

// drivers looks for each in the kernel that GRUB starts: built in, or both in the initramfs and on the root.
func drivers(root fs.FS, wanted []string) (string, error) {
	menu, err := fs.ReadFile(root, "boot/grub/grub.cfg")
	found := kernelLine.FindSubmatch(menu)
	if found == nil {
		return "", fmt.Errorf("GRUB's menu starts no kernel%s", again)
	}
	kernel := string(found[1])
	modules := "lib/modules/" + kernel + "/"
	_, errKernel := fs.Stat(root, "boot/vmlinuz-"+kernel)
	builtIn, errBuiltIn := fs.ReadFile(root, modules+"modules.builtin")
	index, errIndex := fs.ReadFile(root, modules+"modules.dep")
	early := map[string]bool{}
	errEarly := walkInitramfs(root, "boot/initrd.img-"+kernel, func(entry *cpio.Header, _ io.Reader) error {
		early[moduleName(entry.Name)] = true
		return nil
	})
	if err := errors.Join(err, errKernel, errBuiltIn, errIndex, errEarly); err != nil {
		return "", fmt.Errorf("kernel %s is incomplete: %s%s", kernel, strings.ReplaceAll(err.Error(), "\n", ", "), again)
	}
	inKernel, onRoot := modulePaths(builtIn), modulePaths(index)
	var missing []string
	for _, name := range wanted {
		if inKernel[name] != "" {
			continue
		}
		if _, err := fs.Stat(root, modules+onRoot[name]); onRoot[name] == "" || err != nil {
			missing = append(missing, "the driver "+name+" is missing from /"+modules)
		} else if !early[name] {
			missing = append(missing, "the driver "+name+" is missing from the initramfs")
		}
	}
	if missing != nil {
		return "", fmt.Errorf("%s; remove from `packages` any other kernel than the platform's, and build again",
			strings.Join(missing, ", "))
	}
	return fmt.Sprintf("kernel %s has %s", kernel, strings.Join(wanted, ", ")), nil
}

// moduleName spells a module as the kernel does, or returns "" for another file.
func moduleName(file string) string {
	if found := moduleFile.FindStringSubmatch(path.Base(file)); found != nil {
		return strings.ReplaceAll(found[1], "-", "_")
	}
	return ""
}

func modulePaths(list []byte) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(string(list)) {
		file, _, _ := strings.Cut(strings.TrimSpace(line), ":")
		paths[moduleName(file)] = file
	}
	return paths
}
