//! The bodies of functions.

use crate::cursor::{Cursor, Result, Token};
use crate::{Guard, Instruction, Loc, Operand, Position, Statement};

impl Cursor<'_> {
    /// The statements after a `{`, and their `}`.
    pub fn scope(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        while !self.eat('}')? {
            if self.eat('{')? {
                statements.push(Statement::Scope(self.nested(Self::scope)?));
            } else if self.eat_token(Token::Directive("loc"))? {
                statements.push(Statement::Loc(self.loc()?));
            } else if self.eat(';')? || self.pragma()? {
            } else if self.eat_token(Token::Directive("target"))? {
                self.separated(Self::name)?;
            } else if let Token::Directive(_) = self.token {
                let linkage = self.linkage()?;
                if self.token == Token::Directive("func") {
                    // A body may declare a function that the module defines. The declaration adds nothing.
                    self.nested(|cursor| cursor.function(linkage))?;
                } else {
                    statements.extend(self.variables(linkage)?.into_iter().map(Statement::Variable));
                }
            } else {
                statements.push(self.label_or_instruction()?);
            }
        }
        Ok(statements)
    }

    fn loc(&mut self) -> Result<Loc> {
        let mut loc = Loc { position: self.position()?, inlined_at: None };
        while self.eat(',')? {
            if self.eat_token(Token::Word("inlined_at"))? {
                loc.inlined_at = Some(self.position()?);
            } else if self.eat_token(Token::Word("function_name"))? {
                if !self.eat_token(Token::Directive("debug_str"))? {
                    self.name()?;
                }
                self.offset()?;
            } else {
                return self.expected("`function_name` or `inlined_at`");
            }
        }
        Ok(loc)
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position { file: self.file()?, line: self.count()?, column: self.count()? })
    }

    fn label_or_instruction(&mut self) -> Result<Statement> {
        let line = self.line;
        let guard = match self.eat('@')? {
            true => Some(Guard { negated: self.eat('!')?, predicate: self.name()? }),
            false => None,
        };
        let Token::Word(word) = self.token else { return self.expected("an instruction or `}`") };
        self.advance()?;
        if guard.is_none() && self.eat(':')? {
            return self.labelled(self.renamed(word));
        }
        let mut words = word.split('.').map(str::to_owned);
        let opcode = words.next().unwrap_or_default();
        let mut modifiers: Vec<_> = words.collect();
        while let Token::Directive(modifier) = self.token {
            modifiers.push(modifier.to_owned());
            self.advance()?;
        }
        let operands = self.list(';', |cursor| cursor.operand(opcode == "call"))?;
        Ok(Statement::Instruction(Instruction { guard, opcode, modifiers, operands, line }))
    }

    fn labelled(&mut self, label: String) -> Result<Statement> {
        Ok(if self.eat_token(Token::Directive("callprototype"))? {
            let (returns, _, params) = (self.parameters()?, self.name()?, self.parameters()?);
            self.directives()?;
            self.expect(';')?;
            Statement::CallPrototype { label, returns, params }
        } else if self.eat_token(Token::Directive("branchtargets"))? {
            Statement::BranchTargets { label, targets: self.list(';', Self::labels)?.concat() }
        } else if self.eat_token(Token::Directive("calltargets"))? {
            Statement::CallTargets { label, targets: self.list(';', Self::name)? }
        } else {
            Statement::Label(label)
        })
    }

    /// A label, or the labels of `stem<count>`.
    fn labels(&mut self) -> Result<Vec<String>> {
        let name = self.name()?;
        if !self.eat('<')? {
            return Ok(vec![name]);
        }
        let count = self.count()?;
        self.expect('>').and_then(|()| self.numbered(&name, count))
    }

    /// Parentheses hold a list in a call, and a constant anywhere else.
    fn operand(&mut self, in_call: bool) -> Result<Operand> {
        if in_call && self.eat('(')? {
            return self.list(')', Self::single_operand).map(Operand::List);
        }
        let first = self.single_operand()?;
        Ok(if self.eat('|')? { Operand::Pair(first.into(), self.single_operand()?.into()) } else { first })
    }

    fn single_operand(&mut self) -> Result<Operand> {
        match self.token {
            Token::Word("_") => self.advance().map(|()| Operand::Sink),
            Token::Word(_) => {
                let name = self.name()?;
                if self.eat('[')? {
                    let (register, index) = match self.token {
                        Token::Word(_) => (Some(self.name()?), self.offset()?),
                        _ => (None, self.integer()?),
                    };
                    return self.expect(']').map(|()| Operand::Element { name, register, index });
                }
                Ok(match self.offset()? {
                    0 => Operand::Name(name),
                    offset => Operand::Offset { name, offset },
                })
            }
            Token::Punct('{') => {
                self.advance().and_then(|()| self.list('}', Self::single_operand)).map(Operand::Vector)
            }
            Token::Punct('[') => self.address(),
            Token::Punct(sign @ ('!' | '-')) => {
                let mut ahead = self.clone();
                ahead.advance()?;
                if !matches!(ahead.token, Token::Word(_)) {
                    return self.constant().map(Operand::Number);
                }
                *self = ahead;
                self.name().map(if sign == '!' { Operand::Not } else { Operand::Negated })
            }
            Token::Number(_) | Token::Punct('(' | '+' | '~') => self.constant().map(Operand::Number),
            _ => self.expected("an operand"),
        }
    }

    fn address(&mut self) -> Result<Operand> {
        let before = self.clone();
        self.advance()?;
        let parts = self.list(']', Self::single_operand)?;
        self.eat_token(Token::Directive("unified"))?;
        Ok(match <[Operand; 1]>::try_from(parts) {
            Ok([Operand::Name(name)]) => Operand::Address { base: Some(name), offset: 0 },
            Ok([Operand::Offset { name, offset }]) => Operand::Address { base: Some(name), offset },
            Ok([Operand::Number(crate::Number::Int(offset))]) => Operand::Address { base: None, offset },
            Err(parts) if !parts.is_empty() => Operand::Coordinates(parts),
            _ => return Err(before.error("an address is a name, an integer or their sum")),
        })
    }
}
