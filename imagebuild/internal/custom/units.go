package custom

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/units"
	"github.com/nodekiln/nodekiln/units/filetree"
)

const ownUnits = "/etc/systemd/system/"

// unitDirs are where systemd looks on a disk, in order.
var unitDirs = []string{ownUnits, "/usr/local/lib/systemd/system/", "/usr/lib/systemd/system/", "/lib/systemd/system/"}

// dependencyDirs maps a key of [Install] to the suffix of the folder that takes its link.
var dependencyDirs = map[string]string{"WantedBy": ".wants/", "RequiredBy": ".requires/", "UpheldBy": ".upholds/"}

// unitFile is a unit as systemd would find it.
type unitFile struct {
	path     string
	text     []byte
	isMasked bool
}

func (s *system) addUnits() {
	wanted := s.project.Image.Units
	// Masks come first, so that no unit's Also= enables one.
	for _, masks := range []bool{true, false} {
		for i, u := range wanted {
			if u.Mask == masks {
				s.addUnit(fmt.Sprintf("units[%d]", i), u)
			}
		}
	}
}

func (s *system) addUnit(field string, u api.Unit) {
	file, found := s.findUnit(u.Name)
	_, notOurs := fs.Stat(units.Files(), ownUnits[1:]+u.Name)
	switch {
	case !found && s.root == nil:
		s.refuse(field+".name", u.Name+" is not among the Image's files, and a vendor's own units cannot be read from here",
			"add its file, or change it in your user data")
	case !found:
		s.refuse(field+".name", "the image has no unit "+u.Name, "correct its name, or add the package or the file that brings it")
	case notOurs == nil && (u.Mask || u.Enable):
		s.refuse(field+".name", "nodekiln decides when "+u.Name+" runs", "give it only dropIns")
	case u.Mask:
		s.add(filetree.Link(ownUnits+u.Name, "/dev/null"))
	case file.isMasked:
		s.refuse(field+".name", u.Name+" is masked in the image, by "+file.path, "remove this entry")
	default:
		for _, name := range slices.Sorted(maps.Keys(u.DropIns)) {
			s.add(filetree.File(ownUnits+u.Name+".d/"+name, u.DropIns[name]))
		}
		if !u.Enable {
			return
		}
		before := len(s.added)
		if err := s.enable(u.Name, map[string]bool{}); err != nil {
			s.refuse(field+".enable", err.Error(), "mend its file, or name an instance of it")
		} else if len(s.added) == before {
			s.refuse(field+".enable", u.Name+" does not say when it is to start", "give it a drop-in with [Install] and WantedBy=")
		}
	}
}

// splitUnit returns a@.service and b for a@b.service.
func splitUnit(name string) (template, instance string) {
	prefix, rest, isInstance := strings.Cut(name, "@")
	if !isInstance {
		return name, ""
	}
	return prefix + "@" + path.Ext(rest), strings.TrimSuffix(rest, path.Ext(rest))
}

func (s *system) findUnit(name string) (unitFile, bool) {
	template, _ := splitUnit(name)
	for _, candidate := range slices.Compact([]string{name, template}) {
		for _, dir := range unitDirs {
			if s.target(dir+candidate) == "/dev/null" {
				return unitFile{path: dir + candidate, isMasked: true}, true
			} else if text, err := s.read(dir + candidate); err == nil {
				return unitFile{path: dir + candidate, text: text}, true
			}
		}
	}
	return unitFile{}, false
}

// installSection reads [Install] from a unit's file, and from the drop-ins that the Image gives it.
func (s *system) installSection(name string, file unitFile) (map[string][]string, error) {
	texts := [][]byte{file.text}
	for _, entry := range s.added {
		if path.Dir(entry.Path) == ownUnits+name+".d" && entry.IsFile() {
			text, err := s.read(entry.Path)
			if err != nil {
				return nil, err
			}
			texts = append(texts, text)
		}
	}
	options, err := unit.DeserializeOptions(bytes.NewReader(bytes.Join(texts, []byte("\n"))))
	section := map[string][]string{}
	for _, option := range options {
		if option.Section == "Install" && option.Value == "" {
			delete(section, option.Name)
		} else if option.Section == "Install" {
			section[option.Name] = append(section[option.Name], strings.Fields(strings.ReplaceAll(option.Value, "\\\n", " "))...)
		}
	}
	return section, err
}

// enable adds the links that `systemctl enable` would make.
func (s *system) enable(name string, seen map[string]bool) error {
	file, found := s.findUnit(name)
	if !found || file.isMasked || seen[name] {
		return nil // systemctl passes over such a unit in Also= too
	}
	seen[name] = true
	section, err := s.installSection(name, file)
	if err != nil {
		return fmt.Errorf("reading %s: %w", file.path, err)
	}
	_, instance := splitUnit(name)
	if strings.Contains(name, "@.") {
		if instance = strings.Join(section["DefaultInstance"], ""); instance == "" {
			return fmt.Errorf("%s is a template", name)
		}
		name = strings.Replace(name, "@", "@"+instance, 1)
	}
	expand := strings.NewReplacer("%i", instance, "@.", "@"+instance+".").Replace
	for _, key := range slices.Sorted(maps.Keys(dependencyDirs)) {
		for _, other := range section[key] {
			s.add(filetree.Link(ownUnits+path.Base(expand(other))+dependencyDirs[key]+name, file.path))
		}
	}
	for _, alias := range section["Alias"] {
		s.add(filetree.Link(ownUnits+path.Base(expand(alias)), file.path))
	}
	for _, other := range section["Also"] {
		err = errors.Join(err, s.enable(expand(other), seen))
	}
	return err
}
