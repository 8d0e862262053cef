use ExtUtils::MakeMaker;

WriteMakefile(
    NAME         => 'Text::Roman',
    VERSION_FROM => 'lib/Text/Roman.pm',
);
