package checks

import (
	"bytes"
	"encoding/json"
)

// SelfCheckPort names the virtio serial port on which a disk's agent sends one DiskResult, as a line of JSON.
const SelfCheckPort = "dev.nodekiln.check"

// DiskResult is a Result in the JSON of `verify`, `boot` and `bake`, where each check has `ok` in place of a level.
type DiskResult struct{ Result }

type diskJSON struct {
	OK     bool        `json:"ok"`
	Checks []checkJSON `json:"checks"`
}

type checkJSON struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

// MarshalJSON writes that form.
func (r DiskResult) MarshalJSON() ([]byte, error) {
	form := diskJSON{OK: r.OK}
	for _, check := range r.Checks {
		form.Checks = append(form.Checks, checkJSON{Name: check.Name, OK: check.Level != Fault, Detail: check.Detail})
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(form)
	return text.Bytes(), err
}

// UnmarshalJSON reads it.
func (r *DiskResult) UnmarshalJSON(text []byte) error {
	var form diskJSON
	if err := json.Unmarshal(text, &form); err != nil {
		return err
	}
	r.Result = Result{}
	for _, check := range form.Checks {
		level := Fault
		if check.OK {
			level = OK
		}
		r.Add(check.Name, level, check.Detail)
	}
	return nil
}
