package custom

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/units/filetree"
)

func (s *system) addLogins() {
	for _, user := range s.project.Image.Users {
		owner, dir := &filetree.Owner{UID: user.UID, GID: user.GID}, "/home/"+user.Name+"/.ssh"
		if len(user.SSHKeys) > 0 {
			keys := []byte(strings.Join(user.SSHKeys, "\n") + "\n")
			s.add(filetree.Entry{Path: dir, IsFolder: true, Mode: 0o700, Owner: owner},
				filetree.Entry{Path: dir + "/authorized_keys", Content: keys, Mode: 0o600, Owner: owner})
		}
		if user.Sudo {
			rule := fmt.Appendf(nil, "%s ALL=(ALL:ALL) NOPASSWD: ALL\n", user.Name)
			s.add(filetree.Entry{Path: "/etc/sudoers.d/nodekiln-" + user.Name, Content: rule, Mode: 0o440})
		}
	}
}

func (s *system) addFiles(files []project.File) {
	// Each look-up reads the image, and a folder may have thousands of files.
	owners := map[string]*filetree.Owner{"": nil}
	for _, file := range files {
		named := s.project.Image.Files[file.Index].Owner
		if _, known := owners[named]; !known {
			owner, err := s.lookUp(named)
			if err != nil {
				s.refuse(fmt.Sprintf("files[%d].owner", file.Index), err.Error(), "add it to `users`, or write UID:GID")
			}
			owners[named] = &owner
		}
		if file.Target == "" {
			file.Owner = owners[named]
		}
		s.add(file.Entry)
	}
}

// lookUp gives a user who is named alone their own group, and a number the group of that number.
func (s *system) lookUp(named string) (filetree.Owner, error) {
	user, group, _ := strings.Cut(named, ":")
	ids, err := s.idsIn("/etc/passwd", user)
	if err == nil && group != "" {
		var ofGroup []uint32
		ofGroup, err = s.idsIn("/etc/group", group)
		ids = append(ids[:1], ofGroup...)
	}
	if err != nil {
		return filetree.Owner{}, err
	}
	return filetree.Owner{UID: ids[0], GID: ids[len(ids)-1]}, nil
}

// idsIn returns the numbers that follow a name's password in a table of accounts. There is at least one.
func (s *system) idsIn(table, name string) (ids []uint32, err error) {
	if name == "root" {
		name = "0"
	}
	if id, err := strconv.ParseUint(name, 10, 31); err == nil {
		return []uint32{uint32(id)}, nil
	} else if s.root == nil {
		return nil, fmt.Errorf("%q cannot be looked up in a vendor's image", name)
	}
	text, err := s.read(table)
	if err != nil {
		return nil, err
	}
	if found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + `:[^:]*:(\d+):(?:(\d+):)?`).FindSubmatch(text); found != nil {
		for _, number := range found[1:] {
			if id, err := strconv.ParseUint(string(number), 10, 32); err == nil {
				ids = append(ids, uint32(id))
			}
		}
	}
	if ids == nil {
		return nil, fmt.Errorf("the image's %s has no %q", table, name)
	}
	return ids, nil
}
