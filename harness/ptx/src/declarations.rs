//! Modules, functions and variables.

use crate::cursor::{Cursor, Result, Token};
use crate::{Directive, Function, Initializer, Linkage, Module, Number, Space, Statement, Variable};

/// The most names that `name<count>` may stand for, other than registers.
const MAX_NUMBERED_NAMES: u32 = 4096;

impl Cursor<'_> {
    pub fn header(&mut self) -> Result<Module> {
        let version = self.version()?;
        if !self.eat_token(Token::Directive("target"))? {
            return self.expected("`.target`");
        }
        let mut target = self.separated(Self::name)?;
        target.iter_mut().for_each(|word| *word = word.replace("compute_", "sm_"));
        Ok(Module { version, target, address_size: 64, ..Module::default() })
    }

    pub fn module(&mut self) -> Result<Module> {
        let mut module = self.header()?;
        while self.token != Token::End {
            self.item(&mut module)?;
        }
        // Before PTX 1.4, a kernel declared its parameters in its body.
        for kernel in module.functions.iter_mut().filter(|function| function.is_entry && module.version < (1, 4)) {
            kernel.body.iter_mut().for_each(|body| {
                body.retain(|statement| match statement {
                    Statement::Variable(param) if param.space == Space::Param => {
                        kernel.params.push(param.clone());
                        false
                    }
                    _ => true,
                });
            });
        }
        Ok(module)
    }

    fn version(&mut self) -> Result<(u32, u32)> {
        if !self.eat_token(Token::Directive("version"))? {
            return self.expected("`.version`");
        }
        if let Token::Number(text) = self.token
            && let Some((major, minor)) = text.split_once('.')
            && let (Ok(major), Ok(minor)) = (major.parse(), minor.parse())
        {
            self.advance()?;
            return Ok((major, minor));
        }
        self.expected("a version such as 8.0")
    }

    fn item(&mut self, module: &mut Module) -> Result<()> {
        if self.eat_token(Token::Directive("address_size"))? {
            module.address_size = self.count()?;
        } else if self.eat_token(Token::Directive("file"))? {
            module.files.insert(self.file()?, unescape(&self.string()?));
            // A timestamp and a size may follow.
            while self.eat(',')? {
                self.count::<u64>()?;
            }
        } else if self.eat_token(Token::Directive("alias"))? {
            let alias = self.name()?;
            self.expect(',')?;
            module.aliases.push((alias, self.name()?));
            self.expect(';')?;
        } else if self.eat_token(Token::Directive("section"))? {
            self.skip_past('}')?;
        } else if self.eat_token(Token::Directive("target"))? {
            self.separated(Self::name)?;
        } else if !self.pragma()? {
            let linkage = self.linkage()?;
            match self.token {
                Token::Directive("entry" | "func") => module.functions.push(self.function(linkage)?),
                _ => module.variables.extend(self.variables(linkage)?),
            }
        }
        Ok(())
    }

    fn skip_past(&mut self, close: char) -> Result<()> {
        while self.token != Token::Punct(close) && self.token != Token::End {
            self.advance()?;
        }
        self.expect(close)
    }

    /// Steps over a pragma if one is next.
    pub fn pragma(&mut self) -> Result<bool> {
        let found = self.eat_token(Token::Directive("pragma"))?;
        if found {
            self.separated(Self::string)?;
            self.expect(';')?;
        }
        Ok(found)
    }

    /// Steps over `.attribute(.managed)` or `.attribute(.unified(1, 2))` if it is next, and says whether it is the first.
    fn attribute(&mut self) -> Result<Option<bool>> {
        if !self.eat_token(Token::Directive("attribute"))? {
            return Ok(None);
        }
        self.expect('(')?;
        let are_managed = self.list(')', |cursor| {
            let is_managed = cursor.token == Token::Directive("managed");
            cursor.advance()?;
            if cursor.eat('(')? {
                cursor.skip_past(')')?;
            }
            Ok(is_managed)
        })?;
        Ok(Some(are_managed.contains(&true)))
    }

    pub fn linkage(&mut self) -> Result<Linkage> {
        let linkage = match self.token {
            Token::Directive("visible") => Linkage::Visible,
            Token::Directive("extern") => Linkage::Extern,
            Token::Directive("weak") => Linkage::Weak,
            Token::Directive("common") => Linkage::Common,
            _ => return Ok(Linkage::Internal),
        };
        self.advance()?;
        Ok(linkage)
    }

    pub fn function(&mut self, linkage: Linkage) -> Result<Function> {
        let (line, is_entry) = (self.line, self.token == Token::Directive("entry"));
        self.advance()?;
        self.attribute()?;
        let (returns, name, params) = (self.parameters()?, self.name()?, self.parameters()?);
        let directives = self.directives()?;
        let body = if self.eat('{')? {
            Some(self.scope()?)
        } else {
            self.eat(';')?;
            None
        };
        Ok(Function { name, is_entry, linkage, returns, params, directives, body, line })
    }

    /// A list of parameters in parentheses, which may be left out.
    pub fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.eat('(')? {
            return Ok(Vec::new());
        }
        self.list(')', |cursor| cursor.variable_type(Linkage::Internal).and_then(|ty| cursor.declarator(ty)))
    }

    pub fn directives(&mut self) -> Result<Vec<Directive>> {
        let mut directives = Vec::new();
        while let Token::Directive(name) = self.token {
            if self.pragma()? {
                continue;
            }
            // ptxas lets a declaration end without a semicolon.
            if STARTS_OF_ITEMS.split(' ').any(|start| start == name) || self.space().is_some() {
                break;
            }
            self.advance()?;
            let values = if matches!(self.token, Token::Number(_)) { self.separated(Self::count)? } else { Vec::new() };
            directives.push(Directive { name: name.to_owned(), values });
        }
        Ok(directives)
    }

    fn space(&self) -> Option<Space> {
        Some(match self.token {
            Token::Directive("reg") => Space::Reg,
            Token::Directive("param") => Space::Param,
            Token::Directive("local") => Space::Local,
            Token::Directive("shared") => Space::Shared,
            Token::Directive("const") => Space::Const,
            Token::Directive("global") => Space::Global,
            Token::Directive("tex") => Space::Tex,
            _ => return None,
        })
    }

    /// A declaration of one or more variables, with its semicolon.
    pub fn variables(&mut self, linkage: Linkage) -> Result<Vec<Variable>> {
        let ty = self.variable_type(linkage)?;
        let variables = self.separated(|cursor| {
            let variable = cursor.declarator(ty.clone())?;
            let Some(count) = variable.count.filter(|_| variable.space != Space::Reg) else {
                return Ok(vec![variable]);
            };
            let names = cursor.numbered(&variable.name, count)?.into_iter();
            Ok(names.map(|name| Variable { name, count: None, ..variable.clone() }).collect())
        })?;
        self.expect(';')?;
        Ok(variables.into_iter().flatten().collect())
    }

    /// The names that `stem<count>` stands for.
    pub fn numbered(&self, stem: &str, count: u32) -> Result<Vec<String>> {
        if count > MAX_NUMBERED_NAMES {
            return Err(self.error(format!("`{stem}<{count}>` stands for more than {MAX_NUMBERED_NAMES} names")));
        }
        Ok((0..count).map(|number| format!("{stem}{number}")).collect())
    }

    fn alignment(&mut self) -> Result<Option<u32>> {
        let before = self.clone();
        if !self.eat_token(Token::Directive("align"))? {
            return Ok(None);
        }
        let bytes: u32 = self.count()?;
        if bytes.is_power_of_two() { Ok(Some(bytes)) } else { Err(before.error("an alignment must be a power of two")) }
    }

    /// Everything before a variable's name.
    fn variable_type(&mut self, linkage: Linkage) -> Result<Variable> {
        let mut align = self.alignment()?;
        let Some(space) = self.space() else { return self.expected("a declaration") };
        self.advance()?;
        // Before PTX 2.2, `.const[2]` named a bank.
        if space == Space::Const && self.eat('[')? {
            self.skip_past(']')?;
        }
        let (mut ty, mut vector, mut of_pointee, mut is_managed) = (None, 1, false, false);
        while let Token::Directive(word) = self.token {
            if let Some(says_managed) = self.attribute()? {
                is_managed |= says_managed;
                continue;
            }
            if let Some(bytes) = self.alignment()? {
                align = if of_pointee { align } else { Some(bytes) };
                continue;
            }
            let before = self.clone();
            self.advance()?;
            match word {
                "v2" => vector = 2,
                "v4" => vector = 4,
                "v8" => vector = 8,
                "ptr" => of_pointee = true,
                "global" | "shared" | "const" | "local" if of_pointee => {}
                _ if ty.is_none() && TYPES.split(' ').any(|known| known == word) => ty = Some(word.to_owned()),
                _ => return before.expected(if ty.is_none() { "a type" } else { "a name" }),
            }
        }
        let Some(ty) = ty else { return self.expected("a type") };
        let (name, dims) = Default::default();
        Ok(Variable {
            name,
            linkage,
            space,
            is_managed,
            ty,
            vector,
            align,
            count: None,
            dims,
            init: None,
            line: self.line,
        })
    }

    /// A variable's name and everything after it.
    fn declarator(&mut self, mut variable: Variable) -> Result<Variable> {
        variable.name = self.name()?;
        if self.eat('<')? {
            variable.count = Some(self.count()?);
            self.expect('>')?;
        }
        while self.eat('[')? {
            variable.dims.push(if self.token == Token::Punct(']') { None } else { Some(self.count()?) });
            self.expect(']')?;
        }
        match self.eat('=')? {
            // The fields of a texture, sampler or surface are not kept.
            true if variable.ty.ends_with("ref") => self.skip_past('}')?,
            true => variable.init = Some(self.initializer()?),
            false => {}
        }
        Ok(variable)
    }

    fn initializer(&mut self) -> Result<Initializer> {
        if self.eat('{')? {
            return self.list('}', Self::initializer).map(Initializer::List);
        }
        if matches!(self.token, Token::Word(_)) {
            return self.address_of(None);
        }
        match self.constant()? {
            Number::Int(mask) if self.eat('(')? => {
                let byte = match self.token {
                    Token::Word(_) => self.address_of(Some(mask as u64))?,
                    _ => {
                        let bits = (self.integer()? & mask) as u64;
                        Initializer::Number(Number::Int(bits.wrapping_shr(mask.trailing_zeros()) as i64))
                    }
                };
                self.expect(')')?;
                Ok(byte)
            }
            number => Ok(Initializer::Number(number)),
        }
    }

    fn address_of(&mut self, mask: Option<u64>) -> Result<Initializer> {
        let mut name = self.name()?;
        let generic = name == "generic" && self.eat('(')?;
        if generic {
            name = self.name()?;
            self.expect(')')?;
        }
        Ok(Initializer::Address { name, offset: self.offset()?, generic, mask })
    }
}

const STARTS_OF_ITEMS: &str = "visible extern weak common entry func align alias file section";

const TYPES: &str = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64 pred \
                     texref samplerref surfref";

/// Undoes the escapes of a path: the compiler doubles backslashes, and writes bytes outside ASCII in octal.
fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
