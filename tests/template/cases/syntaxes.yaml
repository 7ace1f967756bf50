braces: {syntax: braces, template: "{{a}} {{ a }} {{u.name}} {{问题}}", values: {a: "{{u}}", u: {name: n}, 问题: q}, user: "{{u}} {{u}} n q"}
what braces leaves alone: {syntax: braces, template: &braces '{"a": {"b": 1}} {a} {{}} {{ a b }} {{#if a}} <<a>> <<#user>> $a', user: *braces}
a value inside a brace: {syntax: braces, template: "{{{a}}}", values: {a: x}, user: "{x}"}
braces is as strict: {syntax: braces, template: "{{a}}{{b}}", missing: [a, b]}
dollar: {syntax: dollar, template: "$a.b ${a}c $$a ${问题}", values: {a: x, 问题: q}, user: "x.b xc $a q"}
a dollar that starts no name: {syntax: dollar, template: &dollar "$5, $ or ${1} ${a <<a>> $", user: *dollar}
literal: {syntax: literal, template: &literal '<<a>> \<<a>> {{a}} $a $$ <<#oops', user: *literal, required: []}
command: {syntax: command, template: "Fix {{args}} {{other}}", values: {args: it}, user: "Fix it {{other}}"}
an unknown syntax: {syntax: brace, template: x, error: "Did you mean 'braces'"}
