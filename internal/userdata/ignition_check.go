package userdata

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	ignerrors "github.com/coreos/ignition/v2/config/shared/errors"
	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_4"
	"github.com/coreos/ignition/v2/config/v3_4/types"
	"github.com/coreos/vcontext/report"
)

// parseIgnition reads the user's config, of any spec from 3.0 to 3.4, as one of 3.4.
func parseIgnition(text string) (types.Config, report.Report, error) {
	config, notes, err := v3_4.ParseCompatibleVersion([]byte(text))
	if err == nil {
		return config, notes, nil
	}
	version, _, _ := util.GetConfigVersion([]byte(text))
	switch {
	case kindOf(text) != "" || isMIME(text):
		err = errors.New("is for cloud-init, and Ignition does not read it; use --format cloud-init, or merge an Ignition config")
	case isButane(text):
		err = errors.New("is Butane YAML; turn it into Ignition JSON with `butane --strict`, and merge that")
	case !isJSON(text):
		err = errors.New("is not an Ignition config, which is a JSON object; if it is Butane YAML, convert it with `butane --strict`")
	case errors.Is(err, ignerrors.ErrInvalidVersion):
		err = errors.New(`has no valid ignition.version; add "ignition": {"version": "3.4.0"}`)
	case errors.Is(err, ignerrors.ErrUnknownVersion) && version.Major < 3:
		err = fmt.Errorf("has Ignition spec %s, which cannot be merged with spec 3; "+
			"convert it with ign-converter, or write it again for 3.4.0", version)
	case errors.Is(err, ignerrors.ErrUnknownVersion):
		err = fmt.Errorf("has Ignition spec %s, and LTS Flatcar reads none newer than 3.4.0; use 3.0.0, 3.1.0, 3.2.0, 3.3.0 or 3.4.0",
			version)
	default:
		err = fmt.Errorf("is not a valid Ignition config (%s); mend it, and check it with ignition-validate", describe(notes, err))
	}
	return config, notes, err
}

// ignitionConflict finds what the library's merge would settle silently, in favour of one side.
func ignitionConflict(theirs, ours types.Config) error {
	if theirs.Ignition.Config.Replace.Source != nil {
		return errors.New("its ignition.config.replace would drop nodekiln's part; move that source to ignition.config.merge")
	}
	ourLeaves, ourFolders := pathsOf(ours)
	leaves, folders := pathsOf(theirs)
	for _, own := range slices.Concat(ourLeaves, ourFolders) {
		for _, name := range leaves {
			if within(own, name) {
				return ownPath(name)
			}
		}
		if slices.Contains(folders, own) {
			return ownPath(own)
		}
	}
	for _, name := range slices.Concat(leaves, folders) {
		if slices.ContainsFunc(ourLeaves, func(own string) bool { return within(name, own) }) {
			return ownPath(name)
		}
	}
	for _, unit := range theirs.Systemd.Units {
		disabled := util.IsTrue(unit.Mask) || util.IsFalse(unit.Enabled)
		if unit.Name == installName && len(ours.Systemd.Units) > 0 && (disabled || unit.Contents != nil) {
			return fmt.Errorf("replaces or disables %s, which installs the node; change it with a drop-in only", installName)
		}
	}
	for _, user := range theirs.Passwd.Users {
		if user.Name == ignitionUser && util.IsFalse(user.ShouldExist) && len(ours.Passwd.Users) > 0 {
			return fmt.Errorf("removes the user %s, who gets the keys of --ssh-key; keep that user, or drop the flag", ignitionUser)
		}
	}
	return nil
}

// pathsOf returns what a config writes. Files, links and units are leaves: nothing can lie below them.
func pathsOf(config types.Config) (leaves, folders []string) {
	for _, f := range config.Storage.Files {
		leaves = append(leaves, f.Path)
	}
	for _, l := range config.Storage.Links {
		leaves = append(leaves, l.Path)
	}
	for _, u := range config.Systemd.Units {
		if util.NotEmpty(u.Contents) {
			leaves = append(leaves, unitFolder+u.Name)
		}
	}
	for _, d := range config.Storage.Directories {
		folders = append(folders, d.Path)
	}
	return leaves, folders
}

func within(name, folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }
