package userdata

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"
)

const (
	transferEncoding = "Content-Transfer-Encoding"
	maxDepth         = 8
)

// part is one file for cloud-init, with no transfer encoding.
type part struct {
	header textproto.MIMEHeader
	body   []byte
	// What cloud-init will find in the body, once it has unpacked it.
	kind, text string
}

// splitParts turns anything that cloud-init reads into a flat list of parts.
func splitParts(text string) ([]part, error) {
	var s splitter
	var err error
	switch kind := kindOf(text); {
	case kind != "":
		err = s.leaf(textproto.MIMEHeader{"Content-Type": {kind}}, kind, []byte(text))
	case isMIME(text):
		err = s.message(text)
	case isJSON(text) || isButane(text):
		err = errors.New("looks like Ignition or Butane, which cloud-init does not read; " +
			"use --format ignition, or merge a file that starts with #cloud-config")
	default:
		err = errors.New("its first line names no kind of user data, so cloud-init would ignore it; " +
			"start it with #cloud-config, #!, #cloud-boothook, #include or `## template: jinja`, or give MIME multipart")
	}
	return s.parts, err
}

type splitter struct {
	parts    []part
	unpacked int
}

func badMIME(err error) error {
	if _, ok := errors.AsType[textproto.ProtocolError](err); ok || strings.HasPrefix(err.Error(), "malformed header line") {
		return noEmptyLine(err)
	}
	return fmt.Errorf("is damaged MIME (%w); check its headers and boundaries, or make it with `cloud-init devel make-mime`", err)
}

func noEmptyLine(err error) error {
	return fmt.Errorf("lacks the empty line that ends a block of MIME headers (%w); add one before that line", err)
}

func (s *splitter) message(text string) error {
	message, err := mail.ReadMessage(strings.NewReader(strings.TrimLeft(text, " \t\n")))
	if err != nil {
		return badMIME(err)
	}
	if err = s.entity(textproto.MIMEHeader(message.Header), message.Body, 0); err == nil && s.parts == nil {
		return badMIME(errors.New("it has no parts"))
	}
	return err
}

func (s *splitter) entity(header textproto.MIMEHeader, body io.Reader, depth int) error {
	for name := range header {
		if strings.HasPrefix(name, "#") { // a first line with a colon in it reads as a header
			return noEmptyLine(fmt.Errorf("%q is no header", name))
		}
	}
	kind, params, err := mime.ParseMediaType(cmp.Or(header.Get("Content-Type"), "text/plain"))
	if err != nil {
		return badMIME(err)
	}
	if strings.HasPrefix(kind, "multipart/") {
		err := s.children(multipart.NewReader(body, params["boundary"]), depth+1)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			if _, err := io.Copy(io.Discard, body); err != nil {
				return badMIME(err) // it is the enclosing part that has no end
			}
			last := "--" + params["boundary"] + "--"
			return fmt.Errorf("lacks the line %q that ends its MIME parts; add it, unless the file was cut short", last)
		}
		return err
	}
	switch encoding := strings.ToLower(header.Get(transferEncoding)); encoding {
	case "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	case "quoted-printable":
		body = quotedprintable.NewReader(body)
	case "", "7bit", "8bit", "binary":
	default:
		return badMIME(fmt.Errorf("the transfer encoding %q is unknown", encoding))
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return badMIME(err)
	}
	header.Del(transferEncoding)
	header.Del("MIME-Version")
	if err := s.leaf(header, kind, data); err != nil {
		return fmt.Errorf("part %d %w", len(s.parts)+1, err)
	}
	return nil
}

func (s *splitter) children(r *multipart.Reader, depth int) error {
	if depth > maxDepth {
		return badMIME(fmt.Errorf("it is nested over %d deep", maxDepth))
	}
	for {
		child, err := r.NextRawPart()
		if err == io.EOF { // a wrapped EOF means that the last boundary is missing
			return nil
		}
		if err != nil {
			return badMIME(err)
		}
		if err := s.entity(child.Header, child, depth); err != nil {
			return err
		}
	}
}

func (s *splitter) leaf(header textproto.MIMEHeader, kind string, body []byte) error {
	p := part{header: header, body: body, kind: kind}
	var err error
	switch {
	case strings.HasPrefix(kind, "text/"):
		p.text, err = asText(body)
		p.body = []byte(trimToFirstLine(p.text))
		if kind == "text/plain" || kind == scriptType { // cloud-init distrusts these two
			p.kind = cmp.Or(kindOf(p.text), kind)
		}
	case bytes.HasPrefix(body, []byte("\x1f\x8b")):
		body, err = gunzip(body)
		s.unpacked += len(body)
		if s.unpacked > maxInput {
			return errTooLong
		}
		p.text = string(body)
		p.kind = kindOf(p.text)
	}
	if err == nil {
		s.parts = append(s.parts, p)
	}
	return err
}

// trimToFirstLine puts the line that names a file's kind at its first byte, where the kernel looks for #!.
func trimToFirstLine(text string) string {
	if kindOf(text) == "" {
		return text
	}
	return strings.TrimSuffix(strings.TrimLeft(text, " \t\n"), "\n") + "\n"
}

func joinParts(parts []part) ([]byte, error) {
	// A boundary made from the parts is the same on every run, and in none of them.
	digest := sha256.New()
	for _, p := range parts {
		digest.Write(p.body)
	}
	boundary := fmt.Sprintf("%.8x", digest.Sum(nil))
	var out bytes.Buffer
	fmt.Fprintf(&out, "Content-Type: multipart/mixed; boundary=%q\r\nMIME-Version: 1.0\r\n\r\n", boundary)
	w := multipart.NewWriter(&out)
	if err := w.SetBoundary(boundary); err != nil {
		return nil, err
	}
	for _, p := range parts {
		header, body := maps.Clone(p.header), p.body
		// cloud-init's MIME parser garbles all but ASCII.
		if slices.ContainsFunc(body, func(c byte) bool { return c > '~' || c < ' ' && c != '\n' && c != '\t' }) {
			header.Set(transferEncoding, "base64")
			body = base64.StdEncoding.AppendEncode(nil, body)
		}
		content, err := w.CreatePart(header)
		if err == nil {
			_, err = content.Write(body)
		}
		if err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
