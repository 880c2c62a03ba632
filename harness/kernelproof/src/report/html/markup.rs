//! Builds HTML that cannot be injected into: text is always escaped, and names of tags and attributes must be literals.

use std::fmt::Display;

use quick_xml::escape::escape;

use crate::report::text::printable;

#[derive(Default)]
pub struct Html(String);

pub fn text(text: impl Display) -> Html {
    Html(escape(printable(&text.to_string())).into_owned())
}

impl Html {
    /// Wraps markup from this program's source, without escaping it.
    pub fn literal(markup: &'static str) -> Html {
        Html(markup.to_owned())
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(pieces: I) -> Html {
        Html(pieces.into_iter().map(|piece| piece.0).collect())
    }
}

/// An element under construction. [`Tag::of`] or [`Tag::text`] gives it its content and closes it.
pub struct Tag {
    name: &'static str,
    attributes: String,
}

pub fn tag(name: &'static str) -> Tag {
    Tag { name, attributes: String::new() }
}

impl Tag {
    pub fn attr(mut self, name: &'static str, value: impl Display) -> Tag {
        self.attributes += &format!(" {name}=\"{}\"", text(value).0);
        self
    }

    pub fn class(self, class: impl Display) -> Tag {
        self.attr("class", class)
    }

    pub fn of(self, children: impl IntoIterator<Item = Html>) -> Html {
        Html(format!("<{0}{1}>{2}</{0}>", self.name, self.attributes, Html::from_iter(children).0))
    }

    pub fn text(self, content: impl Display) -> Html {
        self.of([text(content)])
    }
}
