package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
)

// A source is the type declarations of one package. It is parsed but not type-checked, so that it may already use
// the methods that are yet to be generated.
type source struct {
	name  string
	dir   string
	decls []*decl
}

type decl struct {
	pkg       *source
	name      string
	expr      ast.Expr
	directive string // what follows the prefix; empty unless this is a record
}

const directivePrefix = "//madgen:record "

func parseSource(dir string) (*source, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	src := &source{dir: dir}
	for _, e := range entries {
		name := e.Name()
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || name == outputName {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(dir, name), nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		src.name = file.Name.Name
		for _, d := range file.Decls {
			if gen, ok := d.(*ast.GenDecl); ok && gen.Tok == token.TYPE {
				src.add(gen)
			}
		}
	}
	return src, nil
}

func (s *source) add(gen *ast.GenDecl) {
	for _, spec := range gen.Specs {
		spec := spec.(*ast.TypeSpec)
		d := &decl{pkg: s, name: spec.Name.Name, expr: spec.Type}
		doc := spec.Doc
		if doc == nil {
			doc = gen.Doc
		}
		if doc != nil {
			for _, c := range doc.List {
				if rest, ok := strings.CutPrefix(c.Text, directivePrefix); ok {
					d.directive = rest
				}
			}
		}
		s.decls = append(s.decls, d)
	}
}

// lookup finds the declaration that a type name refers to. Package p is taken to be the sibling directory p.
func (s *source) lookup(expr ast.Expr) (*decl, error) {
	switch e := expr.(type) {
	case *ast.Ident:
		for _, d := range s.decls {
			if d.name == e.Name {
				return d, nil
			}
		}
		return nil, fmt.Errorf("type %s has no wire form", e.Name)
	case *ast.SelectorExpr:
		other, err := parseSource(filepath.Join(s.dir, "..", fmt.Sprint(e.X)))
		if err != nil {
			return nil, err
		}
		return other.lookup(e.Sel)
	default:
		return nil, errors.New("its type has no wire form")
	}
}
